//! Topicveil's Kubernetes resource types.
