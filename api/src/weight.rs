//! A namespace's weight, by which schedulers share the cell.

use omega_cell::{Invalid, Labels};

/// The annotation that gives a `Namespace` its weight relative to the others, such as `"2"` or `"0.5"`. The default is
/// 1.
pub const WEIGHT_ANNOTATION: &str = "omega/weight";

/// Returns the weight of a namespace with these annotations, or what is wrong with the weight that they state.
///
/// ```
/// use omega_client::Labels;
/// use omega_client::policy::{WEIGHT_ANNOTATION, namespace_weight};
///
/// let none = Labels::default();
/// assert_eq!(namespace_weight(&none), Ok(1.0));
/// assert_eq!(namespace_weight(&none.with(WEIGHT_ANNOTATION, "2.5")), Ok(2.5));
/// assert!(namespace_weight(&none.with(WEIGHT_ANNOTATION, "0")).is_err());
/// ```
pub fn namespace_weight(annotations: &Labels) -> Result<f64, Invalid> {
    let Some(text) = annotations.get(WEIGHT_ANNOTATION) else { return Ok(1.0) };
    text.parse().ok().filter(|weight: &f64| weight.is_normal() && *weight > 0.0).ok_or_else(|| {
        Invalid::new("is not a weight", "write a number above zero, such as \"2\" or \"0.5\"").under(WEIGHT_ANNOTATION)
    })
}
