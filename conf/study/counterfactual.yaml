name: counterfactual
