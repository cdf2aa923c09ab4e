name: memorisation
