//! Models as data, and a builder that works out their widths, output shape and arithmetic.
//!
//! Layers act on a stack of tensors, which lets a flat list express residual and skip connections.

use serde::{Deserialize, Serialize};

/// One row of the benchmark.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    /// `family/size`.
    pub name: String,
    /// Whether a step is forward, cross entropy, backward and AdamW, or forward alone.
    pub training: bool,
    /// One batch.
    pub input: Input,
    /// The model.
    pub layers: Vec<Layer>,
    /// The shape of the model's output. Classes are on axis 1 of an image, and otherwise on the last.
    pub output: Vec<usize>,
    /// The operations in one step's matrix products and direct convolutions; a multiply-add counts as two.
    pub flops: f64,
}

/// A model's input. The batch is the first axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    /// Its shape.
    pub shape: Vec<usize>,
    /// If it holds tokens and not floats, how many kinds there are.
    pub vocabulary: Option<usize>,
}

/// A step of a model. It replaces the top of the stack, unless it says otherwise.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "kind")]
#[allow(missing_docs, reason = "the fields are the usual arguments of these layers")]
pub enum Layer {
    Linear {
        inputs: usize,
        outputs: usize,
    },
    Conv1d(Conv),
    Conv2d(Conv),
    /// A transposed 2x2 convolution of stride 2.
    Upsample {
        inputs: usize,
        outputs: usize,
    },
    BatchNorm {
        channels: usize,
        rank: usize,
    },
    RmsNorm {
        width: usize,
    },
    Relu,
    /// Padded so that the stride alone sets the output's size.
    MaxPool {
        kernel: usize,
        stride: usize,
    },
    /// The mean of each channel.
    GlobalMean,
    Embedding {
        vocabulary: usize,
        width: usize,
    },
    /// Adds a learned vector for each position.
    Positions {
        length: usize,
        width: usize,
    },
    Encoder(Encoder),
    /// Yields the last hidden state.
    Lstm {
        inputs: usize,
        hidden: usize,
    },
    /// Causal self-attention with rotary positions and no biases.
    RotaryAttention {
        length: usize,
        width: usize,
        heads: usize,
    },
    /// A gated feed-forward block with no biases.
    SwiGlu {
        width: usize,
        hidden: usize,
    },
    /// Pushes the top again.
    Fork,
    /// Exchanges the top two.
    Swap,
    /// Replaces the top two with their sum.
    Add,
    /// Joins the top two along their channels.
    Concat,
}

/// A convolution without bias, the same along each axis, and padded so that the stride alone sets the output's size.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are the usual arguments of a convolution")]
pub struct Conv {
    pub inputs: usize,
    pub outputs: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: usize,
    pub groups: usize,
}

/// A stack of transformer layers with GELU, each normalized after its residual sums.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are the usual arguments of a transformer")]
pub struct Encoder {
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub depth: usize,
    pub dropout: f64,
    pub causal: bool,
}

/// A model under construction.
pub(crate) struct Net {
    input: Input,
    layers: Vec<Layer>,
    /// The shape of the top of the stack, and those below it.
    shape: Vec<usize>,
    below: Vec<Vec<usize>>,
    multiply_adds: usize,
    /// Those of a first layer that reads the input, whose gradient nobody needs.
    input_multiply_adds: usize,
}

impl Net {
    pub fn new(shape: &[usize]) -> Self {
        Self {
            input: Input { shape: shape.to_vec(), vocabulary: None },
            layers: Vec::new(),
            shape: shape.to_vec(),
            below: Vec::new(),
            multiply_adds: 0,
            input_multiply_adds: 0,
        }
    }

    /// A model that starts by embedding tokens.
    pub fn of_tokens(batch: usize, length: usize, vocabulary: usize, width: usize) -> Self {
        let input = Input { shape: vec![batch, length], vocabulary: Some(vocabulary) };
        Self { input, ..Self::new(&[batch, length, width]) }.then(Layer::Embedding { vocabulary, width })
    }

    pub fn channels(&self) -> usize {
        self.shape[1]
    }

    pub fn width(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    pub fn linear(self, outputs: usize) -> Self {
        let inputs = self.width();
        self.then(Layer::Linear { inputs, outputs })
    }

    /// A convolution of the input's rank, then BatchNorm.
    pub fn conv_norm(self, outputs: usize, kernel: usize, stride: usize) -> Self {
        self.general_conv_norm(outputs, kernel, stride, 1, 1)
    }

    pub fn general_conv_norm(
        self,
        outputs: usize,
        kernel: usize,
        stride: usize,
        dilation: usize,
        groups: usize,
    ) -> Self {
        let rank = self.shape.len();
        let padding = kernel / 2 * dilation;
        let conv = Conv { inputs: self.channels(), outputs, kernel, stride, dilation, padding, groups };
        let conv = if rank == 3 { Layer::Conv1d(conv) } else { Layer::Conv2d(conv) };
        self.then(conv).then(Layer::BatchNorm { channels: outputs, rank })
    }

    pub fn relu(self) -> Self {
        self.then(Layer::Relu)
    }

    /// Adds the input of `body` to its output.
    pub fn residual(self, body: impl FnOnce(Self) -> Self) -> Self {
        body(self.then(Layer::Fork)).then(Layer::Add)
    }

    pub fn then(mut self, layer: Layer) -> Self {
        let multiply_adds = self.apply(layer);
        if self.layers.is_empty() {
            self.input_multiply_adds = match layer {
                Layer::Lstm { inputs, hidden } => multiply_adds / (inputs + hidden) * inputs,
                _ => multiply_adds,
            };
        }
        self.multiply_adds += multiply_adds;
        self.layers.push(layer);
        self
    }

    /// Changes the shapes as `layer` does, and returns its multiply-adds. Attention counts in full, masked or not.
    fn apply(&mut self, layer: Layer) -> usize {
        let Self { shape, below, .. } = self;
        let elements: usize = shape.iter().product();
        let last = shape.len() - 1;
        match layer {
            Layer::Linear { outputs, .. } => {
                shape[last] = outputs;
                return elements * outputs;
            }
            Layer::Conv1d(conv) | Layer::Conv2d(conv) => {
                shape[1] = conv.outputs;
                shape[2..].iter_mut().for_each(|side| *side = side.div_ceil(conv.stride));
                let taps = conv.kernel.pow(last as u32 - 1);
                return shape.iter().product::<usize>() * taps * conv.inputs / conv.groups;
            }
            Layer::Upsample { outputs, .. } => {
                *shape = vec![shape[0], outputs, 2 * shape[2], 2 * shape[3]];
                return elements * 4 * outputs;
            }
            Layer::Encoder(Encoder { width, hidden, depth, .. }) => {
                return depth * elements * (4 * width + 2 * hidden + 2 * shape[1]);
            }
            Layer::Lstm { inputs, hidden } => {
                *shape = vec![shape[0], hidden];
                return elements / inputs * 4 * hidden * (inputs + hidden);
            }
            Layer::RotaryAttention { length, width, .. } => return elements * (4 * width + 2 * length),
            Layer::SwiGlu { hidden, .. } => return elements * 3 * hidden,
            Layer::MaxPool { stride, .. } => shape[2..].iter_mut().for_each(|side| *side = side.div_ceil(stride)),
            Layer::GlobalMean => shape.truncate(2),
            Layer::Fork => below.push(shape.clone()),
            Layer::Swap => std::mem::swap(shape, below.last_mut().expect("a fork comes first")),
            Layer::Add => assert_eq!(below.pop().as_ref(), Some(&*shape)),
            Layer::Concat => shape[1] += below.pop().expect("a fork comes first")[1],
            Layer::BatchNorm { .. }
            | Layer::RmsNorm { .. }
            | Layer::Relu
            | Layer::Embedding { .. }
            | Layer::Positions { .. } => {}
        }
        0
    }

    pub fn into_case(self, name: String, training: bool) -> Case {
        // Each product has two more in the backward pass, one for each operand's gradient.
        let multiply_adds =
            if training { 3 * self.multiply_adds - self.input_multiply_adds } else { self.multiply_adds };
        let flops = 2.0 * multiply_adds as f64;
        Case { name, training, input: self.input, layers: self.layers, output: self.shape, flops }
    }
}
