def consensus(images, concepts, scored, *, scale):
    return scored


def consensus_for_model(images, predicted, rank, texts):
    from featurestore.analyzers.baselines import from_log_odds

    return from_log_odds(predicted, rank)
