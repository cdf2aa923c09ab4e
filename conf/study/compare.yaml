name: compare
