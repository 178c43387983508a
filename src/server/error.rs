//! The error that every handler returns, and its forms as an HTTP response and a JSON-RPC error.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jsonrpsee::types::ErrorObjectOwned;
use serde_json::json;

use crate::ipc::OpError;

#[derive(Debug)]
pub struct HttpError {
    pub status: StatusCode,
    pub reason: String,
}

impl HttpError {
    pub fn new(status: StatusCode, reason: &str) -> Self {
        Self { status, reason: reason.into() }
    }

    pub fn too_many_requests(reason: &str) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, reason)
    }

    pub fn bad_request(reason: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }
}

impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        let status =
            StatusCode::from_u16(OpError::of(&error) as u16).unwrap_or(StatusCode::BAD_REQUEST);
        Self::new(status, &OpError::plain_message(&error))
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let headers = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some([(header::RETRY_AFTER, "1")])
            }
            _ => None,
        };
        (self.status, headers, Json(json!({"status": "error", "error": self.reason})))
            .into_response()
    }
}

impl From<HttpError> for ErrorObjectOwned {
    fn from(HttpError { status, reason }: HttpError) -> Self {
        Self::owned(status.as_u16().into(), reason, None::<()>)
    }
}
