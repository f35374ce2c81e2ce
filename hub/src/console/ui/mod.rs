//! The parts that pages are made of.

pub mod chain;
pub mod change;
pub mod chart;
pub mod form;
pub mod labels;
pub mod page;
pub mod patch;
pub mod widgets;
