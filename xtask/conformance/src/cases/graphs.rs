//! Random expression graphs, for the lazy graph and its fusion.
//!
//! Intermediates are shared, dropped, read early or never read, and the rest are read in random order.
//! Rounding errors would be amplified past any tolerance by a comparison or a cast, so there are three
//! flavours, each of which can be judged sharply.

use burn_backend::DType;

use super::structure::regrouped;
use crate::args;
use crate::array::{Num, broadcast, resized};
use crate::draw::{BOOL, Domain, Draw};
use crate::program::{Arg, Id, Step};

/// Mostly above the 4,096 elements up to which ops and products run at once.
pub const BUDGETS: &[usize] = &[70, 4200, 6000, 600, 8300, 4200, 17_000];

#[derive(Clone, Copy, PartialEq)]
enum Flavour {
    /// Small whole numbers, whose sums are exact in any order.
    Exact,
    /// Well-conditioned functions of one float dtype.
    Smooth,
    /// Any values and functions, but no sums: fusion must not change a bit.
    Elementwise,
}

pub fn exact(g: &mut Draw) {
    Graph::draw(g, Flavour::Exact);
}

pub fn smooth(g: &mut Draw) {
    Graph::draw(g, Flavour::Smooth);
}

pub fn elementwise(g: &mut Draw) {
    Graph::draw(g, Flavour::Elementwise);
}

#[derive(Clone)]
struct Node {
    id: Id,
    shape: Vec<usize>,
    dtype: DType,
    /// No value is larger than this.
    bound: f64,
}

struct Graph<'a> {
    g: &'a mut Draw,
    flavour: Flavour,
    nodes: Vec<Node>,
}

impl Graph<'_> {
    fn draw(g: &mut Draw, flavour: Flavour) {
        let (least, dtype) = (g.budget / 2, g.dtype);
        let shape = std::iter::repeat_with(|| g.shape())
            .find(|shape| shape.iter().product::<usize>() >= least)
            .expect("it is endless");
        let steps = g.between(2, g.budget.min(24) + 2);
        let mut graph = Graph { g, flavour, nodes: vec![] };
        graph.input(&shape, dtype);
        (0..steps).for_each(|_| graph.grow());
        let Graph { g, nodes, .. } = graph;
        for at in g.permutation(nodes.len()) {
            match g.between(0, 7) {
                _ if at == nodes.len() - 1 => g.read(nodes[at].id),
                0 => g.read(nodes[at].id),
                1 => _ = g.push(Step::Drop(nodes[at].id)),
                _ => {}
            }
        }
    }

    fn input(&mut self, shape: &[usize], dtype: DType) -> Node {
        let domain = match self.flavour {
            Flavour::Exact => Domain::Whole(-3, 4),
            Flavour::Smooth => Domain::Moderate,
            Flavour::Elementwise => Domain::Wild,
        };
        let id = self.g.input_of(dtype, shape, domain);
        self.nodes.push(Node { id, shape: shape.to_vec(), dtype, bound: 3.0 });
        self.nodes[self.nodes.len() - 1].clone()
    }

    fn method(op: &str, dtype: DType) -> String {
        match op {
            "relu" | "gelu" | "sigmoid" | "softmax" | "conv2d" => op.into(),
            _ => format!("{}_{op}", if dtype.is_float() { "float" } else { "int" }),
        }
    }

    /// Adds `op` of `x` and further arguments. It has the dtype of `x`.
    fn add(&mut self, op: &str, x: &Node, rest: Vec<Arg<Id>>, shape: Vec<usize>, bound: f64) -> Node {
        let id = self.g.call(&Self::method(op, x.dtype), [args![x.id], rest].concat());
        self.nodes.push(Node { id, shape, dtype: x.dtype, bound });
        self.nodes[self.nodes.len() - 1].clone()
    }

    fn map(&mut self, op: &str, x: &Node, rest: Vec<Arg<Id>>, bound: f64) -> Node {
        self.add(op, x, rest, x.shape.clone(), bound)
    }

    /// `x`, brought back to a size at which products and sums keep their flavour.
    fn tamed(&mut self, x: Node) -> Node {
        match self.flavour {
            Flavour::Exact if x.bound > 11.0 => self.map("remainder_scalar", &x, args![Num::Int(7).to(x.dtype)], 7.0),
            Flavour::Smooth if x.bound > 4.0 => self.map("tanh", &x, vec![], 1.0),
            _ => x,
        }
    }

    /// A sum of `terms` terms. A smooth graph takes their mean, which stays small.
    fn summed(&mut self, sum: Node, terms: usize) -> Node {
        let scale = 1.0 / terms.next_power_of_two() as f64;
        if self.flavour == Flavour::Smooth {
            self.map("mul_scalar", &sum, args![scale], sum.bound * scale)
        } else {
            sum
        }
    }

    /// An earlier node that `fits`, or else a new input of this shape.
    fn partner(&mut self, x: &Node, shape: &[usize], fits: &dyn Fn(&[usize]) -> bool) -> Node {
        let fitting: Vec<_> = self.nodes.iter().filter(|node| node.dtype == x.dtype && fits(&node.shape)).collect();
        if fitting.is_empty() || self.g.one_in(3) {
            return self.input(shape, x.dtype);
        }
        let node = self.g.pick(&fitting).clone();
        self.tamed(node)
    }

    /// A node that broadcasts with `x`, and the shape that they make.
    fn broadcasting(&mut self, x: &Node) -> (Node, Vec<usize>) {
        let most = 2 * self.g.budget;
        let fits = |shape: &[usize]| {
            shape.len() == x.shape.len()
                && shape.iter().zip(&x.shape).all(|(&a, &b)| a == b || a == 1 || b == 1)
                && broadcast(shape, &x.shape).iter().product::<usize>() <= most
        };
        let shape = self.g.part_of(&x.shape);
        let y = self.partner(x, &shape, &fits);
        let shape = broadcast(&x.shape, &y.shape);
        (y, shape)
    }

    fn grow(&mut self) {
        let last = self.nodes.len() - 1;
        let at = if self.g.one_in(4) { self.g.between(0, last) } else { last };
        let x = self.tamed(self.nodes[at].clone());
        match self.g.between(0, if self.flavour == Flavour::Elementwise { 14 } else { 20 }) {
            0..=2 => self.unary(&x),
            3..=7 => self.binary(&x),
            8 if self.flavour != Flavour::Smooth => self.select(&x),
            9 if self.flavour != Flavour::Smooth => self.cast(&x),
            8..=12 => self.view(&x),
            13 => self.write(&x),
            14 => self.g.read(x.id),
            15..=18 => self.reduce(&x),
            _ => self.multiply(&x),
        }
    }

    fn unary(&mut self, x: &Node) {
        let op = self.g.pick(match self.flavour {
            _ if !x.dtype.is_float() => &["neg", "abs", "sign", "add_scalar", "mul_scalar", "clamp_min"][..],
            Flavour::Exact => &["neg", "abs", "relu", "floor", "sub_scalar", "mul_scalar", "clamp_max"],
            Flavour::Smooth => {
                &["neg", "sin", "tanh", "sigmoid", "gelu", "erf", "add_scalar", "mul_scalar", "div_scalar"]
            }
            Flavour::Elementwise => &[
                "neg",
                "abs",
                "exp",
                "log",
                "sqrt",
                "recip",
                "cos",
                "tanh",
                "erf",
                "round",
                "relu",
                "gelu",
                "sigmoid",
                "add_scalar",
                "mul_scalar",
                "div_scalar",
                "powf_scalar",
                "clamp_min",
            ],
        });
        let scalar = Num::Int(self.g.pick(&[-1, 1, 2, 3])).to(x.dtype);
        if op.contains('_') {
            self.map(op, x, args![scalar], 3.0 * x.bound.max(1.5))
        } else {
            self.map(op, x, vec![], x.bound.max(1.0))
        };
    }

    fn binary(&mut self, x: &Node) {
        let (y, shape) = self.broadcasting(x);
        let divides = self.flavour == Flavour::Elementwise && x.dtype.is_float();
        let op = self.g.pick(if divides { &["add", "sub", "mul", "div"][..] } else { &["add", "sub", "mul"] });
        let (x, y) = if self.g.one_in(2) { (x, &y) } else { (&y, x) };
        self.add(op, x, args![y.id], shape, if op == "mul" { x.bound * y.bound } else { x.bound + y.bound });
    }

    fn select(&mut self, x: &Node) {
        let (y, shape) = self.broadcasting(x);
        let comparison = Self::method(self.g.pick(&["lower", "equal", "greater_equal"]), x.dtype);
        let mut mask = self.g.call(&comparison, args![x.id, y.id, BOOL]);
        match self.g.between(0, 3) {
            0 => mask = self.g.call("bool_not", args![mask]),
            1 => self.g.read(mask),
            _ => {}
        }
        match self.g.one_in(2) {
            true => self.add("mask_where", x, args![mask, y.id], shape, x.bound.max(y.bound)),
            false => self.add("mask_fill", x, args![mask, Num::Int(1).to(x.dtype)], shape, x.bound.max(1.0)),
        };
    }

    fn cast(&mut self, x: &Node) {
        use DType::*;
        let dtype = self.g.pick(&[F32, F32, F64, F16, BF16, I32, I64, I16, I8]);
        let op = match (x.dtype.is_float(), dtype.is_float()) {
            (true, false) => "into_int",
            (false, true) => "into_float",
            _ => "cast",
        };
        self.map(op, x, args![dtype], x.bound);
        self.nodes.last_mut().expect("a node was just added").dtype = dtype;
    }

    fn view(&mut self, x: &Node) {
        let axis = self.g.axis(&x.shape);
        let (op, arg, shape): (_, Arg<Id>, _) = match self.g.between(0, 6) {
            0 => ("flip", vec![axis].into(), x.shape.clone()),
            1 => {
                let (slices, shape) = self.g.slices(&x.shape);
                ("slice", slices.into(), shape)
            }
            2 if x.shape[axis] == 1 && x.shape.iter().product::<usize>() <= self.g.budget => {
                let shape = resized(&x.shape, axis, self.g.between(2, 5));
                ("expand", shape.clone().into(), shape)
            }
            3 | 4 => {
                let shape = regrouped(self.g, &x.shape);
                ("reshape", shape.clone().into(), shape)
            }
            _ => {
                let order = self.g.permutation(x.shape.len());
                let shape = order.iter().map(|&axis| x.shape[axis]).collect();
                ("permute", order.into(), shape)
            }
        };
        self.add(op, x, vec![arg], shape, x.bound);
    }

    /// Ops that may write in place, under pending readers.
    fn write(&mut self, x: &Node) {
        let (slices, shape) = self.g.slices(&x.shape);
        let y = self.partner(x, &shape, &|other| other == shape);
        self.map("slice_assign", x, args![slices, y.id], x.bound.max(y.bound));
    }

    /// A reduction, which is often broadcast back over its input as in a softmax or a norm.
    fn reduce(&mut self, x: &Node) {
        let axis = if self.g.one_in(2) { x.shape.len() - 1 } else { self.g.axis(&x.shape) };
        let (shape, terms) = (resized(&x.shape, axis, 1), x.shape[axis]);
        let op = self.g.pick(match self.flavour {
            Flavour::Smooth if self.g.smooth() => &["sum_dim", "mean_dim", "softmax"][..],
            Flavour::Smooth => &["sum_dim", "mean_dim", "max_dim", "softmax"],
            _ => &["sum_dim", "sum_dim", "max_dim", "min_dim"],
        });
        let reduced = match op {
            "softmax" => self.map(op, x, args![axis], 1.0),
            "sum_dim" => {
                let sum = self.add(op, x, args![axis], shape, x.bound * terms as f64);
                self.summed(sum, terms)
            }
            _ => self.add(op, x, args![axis], shape, x.bound),
        };
        if !self.g.one_in(3) {
            let reduced = self.tamed(reduced);
            self.map("sub", x, args![reduced.id], x.bound + reduced.bound);
        }
    }

    /// A product that can take what follows it as an epilogue.
    fn multiply(&mut self, x: &Node) {
        let (rank, len) = (x.shape.len(), x.shape.iter().product::<usize>());
        if rank < 2 || len > 20_000 {
            return self.reduce(x);
        }
        let convolves = rank == 4 && self.flavour == Flavour::Smooth && len < 8000;
        let depth = x.shape[if convolves { 1 } else { rank - 1 }];
        let width = self.g.size((2 * self.g.budget * depth / len).min(if convolves { 9 } else { 34 }));
        let (product, terms) = if convolves {
            let side = self.g.pick(&[1, 3]);
            let (weight, terms) = (self.input(&[width, depth, side, side], x.dtype), depth * side * side);
            let rest = args![weight.id, None::<Id>, vec![1; 2], vec![side / 2; 2], vec![1; 2], 1];
            (self.add("conv2d", x, rest, resized(&x.shape, 1, width), 3.0 * x.bound * terms as f64), terms)
        } else {
            let shape = [self.g.part_of(&x.shape[..rank - 2]), vec![depth, width]].concat();
            let fits = |other: &[usize]| {
                other.len() == rank && other[..rank - 1] == shape[..rank - 1] && other[rank - 1] <= width
            };
            let y = self.partner(x, &shape, &fits);
            let shape = resized(&x.shape, rank - 1, y.shape[rank - 1]);
            (self.add("matmul", x, args![y.id], shape, x.bound * y.bound * depth as f64), depth)
        };
        self.summed(product, terms);
    }
}
