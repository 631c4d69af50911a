//! A program in words, for profiles and pictures.

use super::program::Definition;
use super::{Generator, Op, Program, Value};

/// One value of a [`Program`].
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// The value.
    pub value: Value,
    /// The values that it is computed from.
    pub operands: &'a [Value],
    definition: Definition,
}

impl Line<'_> {
    /// The number of the input that this value is, if it is one.
    pub fn input(&self) -> Option<usize> {
        if let Definition::Input(input) = self.definition { Some(input) } else { None }
    }

    /// What computes the value, unless it is an input or a constant.
    pub fn name(&self) -> Option<String> {
        Some(match self.definition {
            Definition::Input(_) | Definition::Constant(_) => return None,
            Definition::Generate(generator) => generator.name(),
            Definition::Apply(op) => op.name(),
            Definition::Reduce(op) => op.name(),
            Definition::Spread => "spread".into(),
        })
    }
}

impl Op {
    /// The op's name, in lower case.
    pub fn name(self) -> String {
        match self {
            Self::Unary(op) => format!("{op:?}"),
            Self::Binary(op) => format!("{op:?}"),
            Self::Compare(op) => format!("{op:?}"),
            other => format!("{other:?}"),
        }
        .to_lowercase()
    }
}

impl Generator {
    /// The generator's name.
    pub fn name(self) -> String {
        if self == Self::Index { "index" } else { "random" }.into()
    }
}

impl super::ReduceOp {
    /// The reduction's name, which differs from that of any elementwise op.
    pub fn name(self) -> String {
        match self {
            Self::Sum => "sum",
            Self::Prod => "prod",
            Self::Min => "least",
            Self::Max => "greatest",
        }
        .into()
    }
}

impl Program {
    /// The values, in the order in which they are computed.
    #[doc(hidden)]
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        (0..).zip(&self.entries).map(|(index, entry)| Line {
            value: Value(index),
            operands: entry.operands(),
            definition: entry.definition,
        })
    }
}
