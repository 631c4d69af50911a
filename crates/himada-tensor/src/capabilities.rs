//! What this build of Himada can do, and how much of it on this machine.

use std::fmt;

use himada_core::Isa;
use serde::{Serialize, Serializer};

use crate::DType;

/// The tiers, element types and limits of this build. It prints as a table, and serializes.
///
/// ```
/// use himada_tensor::{Capabilities, DType};
///
/// assert_eq!(Capabilities::get().widened, [DType::F16, DType::BF16]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Capabilities {
    /// Himada's version.
    pub version: &'static str,
    /// The instruction-set tiers that exist, on any architecture.
    pub tiers: Vec<Isa>,
    /// Those that can run here, the slowest first.
    pub available_tiers: Vec<Isa>,
    /// The element types that arithmetic runs in.
    #[serde(serialize_with = "as_names")]
    pub native: Vec<DType>,
    /// Those that are stored as they are, and widened to f32 for arithmetic.
    #[serde(serialize_with = "as_names")]
    pub widened: Vec<DType>,
    /// The most axes that a tensor can have. `None` means that there is no limit.
    pub max_rank: Option<usize>,
}

fn as_names<S: Serializer>(dtypes: &[DType], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(dtypes.iter().map(DType::to_string))
}

impl Capabilities {
    /// The capabilities on this machine.
    pub fn get() -> Self {
        let (native, widened) = DType::ALL.into_iter().partition(|dtype| dtype.compute() == *dtype);
        let (tiers, available_tiers) = (Isa::ALL.into(), Isa::available().collect());
        Self { version: env!("CARGO_PKG_VERSION"), tiers, available_tiers, native, widened, max_rank: None }
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtypes = |dtypes: &[DType]| dtypes.iter().map(DType::to_string).collect::<Vec<_>>().join(" ");
        let tiers = |tiers: &[Isa]| tiers.iter().map(|tier| tier.name()).collect::<Vec<_>>().join(" ");
        let rows = [
            ("Himada", self.version.into()),
            ("Known tiers", format!("{} (here: {})", tiers(&self.tiers), tiers(&self.available_tiers))),
            ("Native dtypes", dtypes(&self.native)),
            ("Widened to f32", dtypes(&self.widened)),
            ("Largest rank", self.max_rank.map_or("no limit".into(), |rank| rank.to_string())),
        ];
        f.write_str(&rows.map(|(name, value)| format!("{name:<18}{value}")).join("\n"))
    }
}
