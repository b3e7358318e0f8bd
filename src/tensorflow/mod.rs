//! What several stages must know about TensorFlow: its messages, and how it names nodes.

pub mod messages;
mod nodes;

pub use nodes::{callee_of, is_lifted, is_tagged, lifted_name, node_of, tag_nodes, unit_operands};
