"""The study of surrogates and optimisers as the number of action coordinates grows."""
