"""The papers' equations as plain functions on tensors."""
