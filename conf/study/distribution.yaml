name: distribution
