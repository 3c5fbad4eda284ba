//! The clients and services for gets: native in `get_client` and `get_service`, and Go's in `go`.

pub mod get_client;
pub mod get_service;
pub mod go;
