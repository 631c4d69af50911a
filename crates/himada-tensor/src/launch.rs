//! Kernels over views, which the [queue](himada_kernels::queue) may run after the op has returned.
//!
//! An error would then come late too, so an op checks its arguments before it launches one.

use himada_kernels::queue::{self, Storage};
use smallvec::SmallVec;

use crate::profile::recorder::{self, Watch};
use crate::{AnyView, AnyViewMut, DType, Layout, Result, Tensor};

/// A kernel that fills or changes one view from others.
pub(crate) trait Kernel: Fn(&[AnyView], AnyViewMut) -> Result<()> + Send + 'static {}

impl<K: Fn(&[AnyView], AnyViewMut) -> Result<()> + Send + 'static> Kernel for K {}

/// Launches `kernel` on the views `inputs`, the bytes of `others`, and the view of `out` with this dtype and layout.
#[inline]
pub(crate) fn on_views<'a>(
    inputs: impl IntoIterator<Item = &'a Tensor>,
    others: &[&'a Storage],
    (out, dtype, layout): (&mut Storage, DType, Layout),
    kernel: impl Fn(&[AnyView], &[&[u8]], AnyViewMut) -> Result<()> + Send + 'static,
) -> Result<()> {
    // Layouts are copied: reading one in place would take its reference count from this core's cache.
    let (mut storages, mut forms) = (SmallVec::<[&Storage; 8]>::new(), SmallVec::<[(DType, Layout); 3]>::new());
    for input in inputs {
        recorder::viewed(input);
        storages.push(input.node.force()?);
        forms.push((input.dtype(), input.layout().clone()));
    }
    others.iter().for_each(|other| storages.push(other));
    queue::launch(&storages, &mut [out], move |bytes, outputs| {
        let mut views = SmallVec::<[AnyView; 3]>::new();
        for ((dtype, layout), bytes) in forms.iter().zip(bytes) {
            views.push(AnyView::new(bytes, *dtype, layout.clone())?);
        }
        kernel(&views, &bytes[forms.len()..], AnyViewMut::new(outputs[0], dtype, layout.clone())?)
    })
}

impl Tensor {
    /// A tensor with the dense `layout`, whose every element `kernel` writes from `inputs`.
    pub(crate) fn launch<K: Kernel>(dtype: DType, layout: Layout, inputs: &[&Self], kernel: K) -> Result<Self> {
        let mut tensor = Self::unfilled(dtype, layout);
        inputs.iter().try_for_each(|input| input.node.force().map(drop))?;
        let _watch = Watch::kernel::<K>(dtype, tensor.shape());
        tensor.launch_on(inputs, kernel)?;
        recorder::note(|draft| draft.stores(&tensor.node));
        Ok(tensor)
    }

    /// Has `kernel` change the elements, given `inputs`. They are copied first, which changes the layout, if
    /// anything else can see them.
    pub(crate) fn update<K: Kernel>(mut self, inputs: &[&Self], kernel: K) -> Result<Self> {
        // Computing the inputs first lets go of any hold that they had on this tensor.
        inputs.iter().try_for_each(|input| input.node.force().map(drop))?;
        let _watch = Watch::kernel::<K>(self.dtype(), self.shape());
        self.unshare()?;
        self.launch_on(inputs, kernel)?;
        Ok(self)
    }

    #[inline]
    fn launch_on(&mut self, inputs: &[&Self], kernel: impl Kernel) -> Result<()> {
        on_views(inputs.iter().copied(), &[], self.parts_mut(), move |inputs, _, out| kernel(inputs, out))
    }
}
