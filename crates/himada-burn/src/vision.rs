//! The traits of burn-vision. Their own methods are CPU code on host data, the same that Flex runs.

use burn_vision::{BoolVisionOps, FloatVisionOps, IntVisionOps, QVisionOps, VisionBackend};

use crate::HimadaBackend;

impl BoolVisionOps for HimadaBackend {}
impl IntVisionOps for HimadaBackend {}
impl FloatVisionOps for HimadaBackend {}
impl QVisionOps for HimadaBackend {}
impl VisionBackend for HimadaBackend {}
