//! The sampling half of a deformable convolution: the patches that a matrix product then multiplies by the
//! weights, and the way back from their gradient.

mod sampler;

use self::sampler::Sampler;
use super::{CHANNELS_LAST, PLANAR, image_shape};
use crate::number::with_real;
use crate::packed::{Packed, fill_packed};
use crate::view::cast_bytes_mut;
use crate::{AnyView, AnyViewMut, DType, Error, Result};

/// Where a deformable convolution reads its input.
#[derive(Clone, Debug)]
pub struct Deformation<'a> {
    /// The image, `[batch, channels, height, width]`.
    pub input: AnyView<'a>,
    /// How far each tap moves, down then across: `[batch, offset groups * taps * 2, out height, out width]`.
    pub offset: AnyView<'a>,
    /// A factor for each tap: `[batch, offset groups * taps, out height, out width]`.
    pub mask: Option<AnyView<'a>>,
    /// The taps down and across.
    pub kernel: [usize; 2],
    /// The rest.
    pub options: DeformOptions,
}

/// The geometry of a deformable convolution. Pairs are height, then width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeformOptions {
    /// The step between output positions.
    pub stride: [usize; 2],
    /// The zeros on each side.
    pub padding: [usize; 2],
    /// The step between taps.
    pub dilation: [usize; 2],
    /// The groups of channels that have weights of their own.
    pub weight_groups: usize,
    /// The groups of channels that have offsets of their own.
    pub offset_groups: usize,
}

/// The gradients of a [`Deformation`]'s operands, in their shapes.
#[derive(Debug)]
pub struct DeformationGradients<'a> {
    /// Of the image.
    pub input: AnyViewMut<'a>,
    /// Of the offsets.
    pub offset: AnyViewMut<'a>,
    /// Of the mask, or of the ones that stand in for it.
    pub mask: AnyViewMut<'a>,
}

impl Deformation<'_> {
    /// Checks the operands, and gives the shape of the mask.
    pub fn mask_shape(&self) -> Result<[usize; 4]> {
        let [batch, channels, height, width] = image_shape(self.input.shape())?;
        if [self.options.weight_groups, self.options.offset_groups]
            .iter()
            .any(|&groups| groups == 0 || channels % groups != 0)
        {
            let groups = (self.options.weight_groups, self.options.offset_groups);
            return Err(Error::Invalid(format!(
                "{channels} channels do not split into (weight, offset) groups {groups:?}"
            )));
        }
        let windows = |axis: usize, size: usize| {
            window_count(
                size,
                self.kernel[axis],
                self.options.stride[axis],
                self.options.padding[axis],
                self.options.dilation[axis],
            )
        };
        let taps = self.options.offset_groups.saturating_mul(self.kernel[0]).saturating_mul(self.kernel[1]);
        let shape = [batch, taps, windows(0, height)?, windows(1, width)?];
        self.offset.check(self.input.dtype(), &[batch, taps.saturating_mul(2), shape[2], shape[3]])?;
        self.mask.as_ref().map_or(Ok(()), |mask| mask.check(self.input.dtype(), &shape))?;
        Ok(shape)
    }

    /// The shape of the patches: `[weight groups, batch * out height * out width, taps * channels of a group]`.
    pub fn patches_shape(&self) -> Result<[usize; 3]> {
        let ([batch, _, height, width], channels) = (self.mask_shape()?, self.input.shape()[1]);
        let depth = (self.kernel[0] * self.kernel[1]).saturating_mul(channels / self.options.weight_groups);
        Ok([self.options.weight_groups, batch * height * width, depth])
    }

    /// Fills `out` with the masked, bilinear samples under each tap.
    pub fn patches(&self, out: AnyViewMut) -> Result<()> {
        out.check(self.input.dtype(), &self.patches_shape()?)?;
        let sampler = Sampler::new(self)?;
        with_real!(self.input.dtype(), T => fill_packed(out, &[0, 1, 2], |out| sampler.patches::<T>(cast_bytes_mut(out))))
    }

    /// Fills `out` with the gradients that follow from that of the patches.
    pub fn backward(&self, patches_grad: &AnyView, out: DeformationGradients) -> Result<()> {
        let dtype: DType = self.input.dtype();
        patches_grad.check(dtype, &self.patches_shape()?)?;
        out.input.check(dtype, self.input.shape())?;
        out.offset.check(dtype, self.offset.shape())?;
        out.mask.check(dtype, &self.mask_shape()?)?;
        let (sampler, grad) = (Sampler::new(self)?, Packed::new(patches_grad, &[0, 1, 2])?);
        with_real!(dtype, T => fill_packed(out.input, &CHANNELS_LAST, |input| {
            fill_packed(out.offset, &PLANAR, |offset| {
                fill_packed(out.mask, &PLANAR, |mask| sampler.backward::<T>(grad.elements(), [input, offset, mask].map(cast_bytes_mut)))
            })
        }))??
    }
}

/// How many windows fit along a padded axis.
pub fn window_count(size: usize, kernel: usize, stride: usize, padding: usize, dilation: usize) -> Result<usize> {
    let (padded, reach) =
        (size as i128 + 2 * padding as i128, (kernel as i128 - 1).saturating_mul(dilation as i128) + 1);
    if kernel == 0 || stride == 0 || dilation == 0 || reach > padded || padded > isize::MAX as i128 {
        let window = format!("{kernel} taps with stride {stride} and dilation {dilation}");
        return Err(Error::Invalid(format!("a window of {window} does not fit size {size} with padding {padding}")));
    }
    Ok((padded - reach) as usize / stride + 1)
}
