name: arithmetic
levels: [1]
