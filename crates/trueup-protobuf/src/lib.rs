//! A serde deserializer for the protobuf encoding of built-in Kubernetes kinds.
