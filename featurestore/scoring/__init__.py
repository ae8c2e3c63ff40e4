"""From users' inputs and a dataset to each method's verdicts. Every verb that scores goes through here."""
