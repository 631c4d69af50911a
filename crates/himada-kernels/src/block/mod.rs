//! Fused elementwise programs and reductions, interpreted a cache-sized block at a time.
//!
//! A [`Program`] is a list of values over one flat index space. Running it reads each input and
//! writes each output once; everything between stays in registers or in the level 1 cache. A single
//! op is a one-op program, so each op's arithmetic exists once, and fusing never changes its bits.
//!
//! ```
//! use himada_kernels::DType::F32;
//! use himada_kernels::block::{BinaryOp, Fold, Level, Op, Program, ReduceOp, Source};
//!
//! // The sum of squares of each row of a 2x3 matrix.
//! let matrix = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
//! let mut program = Program::new(6);
//! let x = program.input(Level::Full, F32, None);
//! let squares = program.apply(Level::Full, Op::Binary(BinaryOp::Mul), F32, &[x, x])?;
//! let sums = program.reduce(ReduceOp::Sum, Fold { groups: 2, rows: 3, columns: 1 }, squares)?;
//!
//! let mut out = [0.0f32; 2];
//! let inputs = [Source::Bytes(bytemuck::cast_slice(&matrix))];
//! program.run(&inputs, &mut [(sums, bytemuck::cast_slice_mut(&mut out))])?;
//! assert_eq!(out, [14.0, 77.0]);
//! # Ok::<(), himada_kernels::Error>(())
//! ```

mod cast;
mod chain;
mod code;
mod columns;
mod compile;
// For the graph in `himada-tensor`, as are the other hidden names.
#[doc(hidden)]
pub mod direct;
mod factor;
mod float;
mod fold;
mod frame;
mod generate;
mod integer;
mod launch;
mod listing;
mod loops;
mod machine;
mod moments;
mod op;
mod pattern;
mod program;
mod rows;
mod run;
mod single;
mod straight;

pub(crate) use cast::cast;
pub use fold::Fold;
pub use generate::Generator;
#[doc(hidden)]
pub use generate::split_key;
#[doc(hidden)]
pub use listing::Line;
#[doc(hidden)]
pub use moments::KeptMoments;
pub use op::{BinaryOp, CompareOp, Op, ReduceOp, UnaryOp};
pub use pattern::Pattern;
pub use program::{Level, Program, Value};
pub use run::Source;
