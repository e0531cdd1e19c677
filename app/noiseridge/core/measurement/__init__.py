"""Classical measurement error in the features: attenuation bias and its correction."""
