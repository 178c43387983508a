//! The error that every handler returns, and its forms as an HTTP response and a JSON-RPC error.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jsonrpsee::types::ErrorObjectOwned;
use serde_json::json;

use crate::ipc::{OpError, OpErrorKind};

#[derive(Debug)]
pub struct HttpError {
    pub status: StatusCode,
    pub reason: String,
}

impl HttpError {
    pub fn new(status: StatusCode, reason: &str) -> Self {
        Self { status, reason: reason.into() }
    }

    pub fn rpc_code(&self) -> i32 {
        match self.status {
            StatusCode::INTERNAL_SERVER_ERROR => OpErrorKind::Internal.rpc_code(),
            status => status.as_u16().into(),
        }
    }

    pub fn too_many_requests(reason: &str) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, reason)
    }

    pub fn bad_request(reason: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }
}

impl From<OpError> for HttpError {
    fn from(error: OpError) -> Self {
        let status = StatusCode::from_u16(error.kind as u16).expect("each kind is an HTTP status");
        Self::new(status, &error.plain_text())
    }
}

impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        OpError::from(error).into()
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
    fn from(error: HttpError) -> Self {
        Self::owned(error.rpc_code(), error.reason, None::<()>)
    }
}
