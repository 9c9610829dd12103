//! Keeps builds quick.
//!
//! For every method of an `async_trait`, the compiler proves anew that each field of `self` is `Send` and `Sync`, and
//! each field of those. For a cloud's client that is thousands of types. A trait object ends the search.

use std::ops::Deref;
use std::sync::Arc;

/// A shared value whose type the compiler does not look into.
pub struct Opaque<T>(Arc<dyn Deref<Target = T> + Send + Sync>);

impl<T: Send + Sync + 'static> Opaque<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Box::new(value)))
    }
}

impl<T> Clone for Opaque<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Opaque<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
