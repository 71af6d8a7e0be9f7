//! A real local Kubernetes control plane, with faults, for testing any controller.
