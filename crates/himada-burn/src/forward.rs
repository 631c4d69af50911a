//! The table form in which every op is written.
//!
//! A row is a method's signature in Burn's types, and an expression in Himada's. The arguments are
//! [lowered](crate::convert::Lower) under their own names, the expression gives a `Result`, and its
//! value is [raised](crate::convert::Raise) to the return type. An error panics with the method's name.

use himada_tensor::Error;

/// Defines a trait method for each row.
macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $output:ty = $body:expr;)*) => {$(
        fn $name($($argument: $type),*) -> $output {
            let mut context = $crate::convert::Context::default();
            $(let $argument = $crate::convert::Lower::lower($argument, &mut context);)*
            match $crate::forward::attempt(|| $body) {
                Ok(value) => $crate::convert::Raise::raise(value, &context),
                Err(error) => $crate::forward::refuse(stringify!($name), error),
            }
        }
    )*};
}

/// [`forward`] for rows that several kinds of tensor share, named as in `fn float_op | int_op | bool_op`.
macro_rules! forward_kind {
    ($kind:ident; $(fn $($name:ident)|+ ($($arguments:tt)*) -> $output:ty = $body:expr;)*) => {
        $($crate::forward::forward_kind!(@pick $kind [$($name)+] ($($arguments)*) -> $output = $body;);)*
    };
    (@pick float [$name:ident $($_later:ident)*] $($row:tt)*) => { $crate::forward::forward!(fn $name $($row)*); };
    (@pick int [$_float:ident $name:ident $($_later:ident)*] $($row:tt)*) => { $crate::forward::forward!(fn $name $($row)*); };
    (@pick bool [$_float:ident $_int:ident $name:ident] $($row:tt)*) => { $crate::forward::forward!(fn $name $($row)*); };
}

pub(crate) use {forward, forward_kind};

/// Gives `?` in a row somewhere to return to.
#[inline(always)]
pub(crate) fn attempt<T>(body: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    body()
}

#[cold]
pub(crate) fn refuse(op: &str, error: Error) -> ! {
    panic!("himada: {op}: {error}")
}
