import plantjax


def get_config():
    config = plantjax.load_config("demo")
    config.data.image_size = 16
    config.model.name = "leafnet"
    config.model.width = 4
    config.model.depth = 3
    config.optim.learning_rate = 0.01
    config.train.batch_size = 8
    config.train.least_steps = 16
    config.train.keep_best = 1
    return config
