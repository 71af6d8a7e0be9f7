//! A Kubernetes controller runtime in which the obvious reconciler is the correct one.
