"""An attempt that is made on another machine, which holds no host key."""
