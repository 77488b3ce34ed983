"""Did this rewrite change my model?"""
