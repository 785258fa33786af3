"""How fast a rule change reaches many sidecars, and what that costs the operator."""
