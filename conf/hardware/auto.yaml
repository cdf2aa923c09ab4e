# Every setting is chosen for the devices that JAX finds.
devices: null
