"""One file or folder a method. `base` says what a method is, and `presets` names them."""
