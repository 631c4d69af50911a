//! Deformable convolution: sampled patches, then a matrix product for each group of weights.

use himada_kernels::gemm::matmul_fused;
use himada_kernels::resample::{DeformOptions, Deformation, DeformationGradients, image_shape};

use crate::{AnyView, DType, Error, Layout, ReduceOp, Result, Tensor};

/// The operands of a deformable convolution, all of one float dtype.
#[derive(Clone, Debug)]
pub struct DeformConv {
    /// The image, `[batch, channels, height, width]`.
    pub input: Tensor,
    /// How far each tap moves, down then across: `[batch, offset groups * taps * 2, out height, out width]`.
    pub offset: Tensor,
    /// `[out channels, channels / weight groups, kernel height, kernel width]`.
    pub weight: Tensor,
    /// A factor for each tap: `[batch, offset groups * taps, out height, out width]`.
    pub mask: Option<Tensor>,
    /// `[out channels]`.
    pub bias: Option<Tensor>,
    /// The geometry.
    pub options: DeformOptions,
}

impl DeformConv {
    /// The output, `[batch, out channels, out height, out width]`.
    pub fn forward(self) -> Result<Tensor> {
        let dtype = self.input.dtype();
        let wide = self.widened()?;
        let (patches, weights, shape) = (wide.patches()?, wide.weight_matrices()?, wide.out_shape()?);
        let bias = wide.bias.map(|bias| bias.reshape(&[weights.shape()[0], 1, weights.shape()[1]])).transpose()?;
        let bias = bias.as_ref().map(Tensor::view).transpose()?;
        let out = Tensor::build(dtype.compute(), Layout::channels_last(&shape)?, |out| {
            let out = out.edit(|layout| by_group(layout, wide.options.weight_groups))?;
            matmul_fused(&patches.view()?, &transposed(&weights)?, bias.as_ref(), out, None)
        });
        out?.cast(dtype)
    }

    /// The gradient of each operand, in its place, given that of the output.
    pub fn backward(self, grad: Tensor) -> Result<Self> {
        let dtype = self.input.common_dtype(&grad)?;
        let wide = self.widened()?;
        if grad.shape() != wide.out_shape()? {
            return Err(Error::shapes(grad.shape(), &wide.out_shape()?, "a gradient has the output's shape"));
        }
        let grad = grad.cast(dtype.compute())?.arrange([0, 2, 3, 1])?;
        let bias = wide.bias.as_ref().map(|bias| grad.clone().reduce(ReduceOp::Sum, &[0, 2, 3])?.reshape(bias.shape()));
        let grad = grad.edit(|layout| by_group(layout, wide.options.weight_groups))?;

        let weight = product(&transposed(&grad)?, &wide.patches()?.view()?)?;
        let [outputs, inputs, height, width] = image_shape(wide.weight.shape())?;
        let weight = weight.reshape(&[outputs, height, width, inputs])?.edit(|layout| layout.permute(&[0, 3, 1, 2]))?;

        let (patches_grad, sampling) = (product(&grad.view()?, &wide.weight_matrices()?.view()?)?, wide.sampling()?);
        let layouts = [
            Layout::channels_last(wide.input.shape())?,
            Layout::contiguous(wide.offset.shape())?,
            Layout::contiguous(&sampling.mask_shape()?)?,
        ];
        let [input, offset, mask] =
            Tensor::build_each(layouts.map(|layout| (dtype.compute(), layout)), |[input, offset, mask]| {
                sampling.backward(&patches_grad.view()?, DeformationGradients { input, offset, mask })
            })?;
        let (mask, options) = (wide.mask.is_some().then_some(mask), wide.options);
        Self { input, offset, weight, mask, bias: bias.transpose()?, options }.cast(dtype)
    }

    /// Checks the dtypes, and converts to the one that is computed in.
    fn widened(self) -> Result<Self> {
        for operand in [&self.offset, &self.weight].into_iter().chain(&self.mask).chain(&self.bias) {
            self.input.common_dtype(operand)?;
        }
        let wide = self.input.dtype().compute();
        self.cast(wide)
    }

    fn cast(self, dtype: DType) -> Result<Self> {
        let optional = |operand: Option<Tensor>| operand.map(|operand| operand.cast(dtype)).transpose();
        Ok(Self {
            input: self.input.cast(dtype)?,
            offset: self.offset.cast(dtype)?,
            weight: self.weight.cast(dtype)?,
            mask: optional(self.mask)?,
            bias: optional(self.bias)?,
            options: self.options,
        })
    }

    fn sampling(&self) -> Result<Deformation<'_>> {
        let ([_, _, height, width], mask) =
            (image_shape(self.weight.shape())?, self.mask.as_ref().map(Tensor::view).transpose()?);
        Ok(Deformation {
            input: self.input.view()?,
            offset: self.offset.view()?,
            mask,
            kernel: [height, width],
            options: self.options,
        })
    }

    /// Checks the shapes, and gives that of the output.
    fn out_shape(&self) -> Result<[usize; 4]> {
        let ([batch, _, height, width], [outputs, inputs, ..]) =
            (self.sampling()?.mask_shape()?, image_shape(self.weight.shape())?);
        let groups = self.options.weight_groups;
        if outputs % groups != 0 || inputs != self.input.shape()[1] / groups {
            return Err(Error::shapes(
                self.input.shape(),
                self.weight.shape(),
                "the weights' channels split into the groups",
            ));
        }
        match &self.bias {
            Some(bias) if bias.shape() != [outputs] => {
                Err(Error::shapes(bias.shape(), &[outputs], "there is a bias for each output channel"))
            }
            _ => Ok([batch, outputs, height, width]),
        }
    }

    fn patches(&self) -> Result<Tensor> {
        let sampling = self.sampling()?;
        Tensor::build(self.input.dtype(), Layout::contiguous(&sampling.patches_shape()?)?, |out| sampling.patches(out))
    }

    /// The weights as `[groups, out channels of a group, the depth of a patch]`.
    fn weight_matrices(&self) -> Result<Tensor> {
        let (outputs, [groups, _, depth]) = (self.out_shape()?[1], self.sampling()?.patches_shape()?);
        self.weight.clone().edit(|layout| layout.permute(&[0, 2, 3, 1]))?.reshape(&[groups, outputs / groups, depth])
    }
}

/// A dense channels-last image as `[groups, positions, channels of a group]`.
fn by_group(image: Layout, groups: usize) -> Result<Layout> {
    let [batch, channels, height, width] = image_shape(image.shape())?;
    let strides = [channels / groups, channels, 1].map(|stride| stride as isize);
    Layout::new(&[groups, batch * height * width, channels / groups], &strides, image.offset())
}

fn transposed(matrices: &Tensor) -> Result<AnyView<'_>> {
    matrices.view()?.edit(|layout| layout.swap(1, 2))
}

fn product(left: &AnyView, right: &AnyView) -> Result<Tensor> {
    let layout = Layout::contiguous(&[left.shape()[0], left.shape()[1], right.shape()[2]])?;
    Tensor::build(left.dtype(), layout, |out| matmul_fused(left, right, None, out, None))
}
