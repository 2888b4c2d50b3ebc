"""MapFIM's search for itemsets: global rounds for overfrequent prefixes, local shards for the others."""
