name: difficulty
