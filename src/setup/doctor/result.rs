//! What `doctor` and its probe report to the command line.

/// The result of one of `doctor`'s checks.
pub struct DoctorResult {
    pub subject: String,
    /// `None` for what is worth knowing, but is no fault.
    pub is_healthy: Option<bool>,
    pub detail: String,
}
