"""What a run learns from: tasks for training and held out, the curriculum, demonstrations and text."""
