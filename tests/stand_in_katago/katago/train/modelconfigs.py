config_of_name = dict.fromkeys(["b2c16", "b6c96", "b6c96-meta"])
