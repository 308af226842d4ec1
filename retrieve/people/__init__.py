"""From videos to tubes: the tracks of people, with features."""
