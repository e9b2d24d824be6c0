"""TENT for one model or a duo, with a guard against collapse."""
