"""Hiding from a model what it would get wrong in a sentence, and putting that back afterwards.

What is read like a word gives way to a *placeholder*, a token that the model must put out once.
What stands between or around words is taken out as a *tag*, and put back by word alignment.
"""
