name: deepscaler
