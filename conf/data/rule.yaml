name: rule
