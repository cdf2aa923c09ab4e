name: headqa
