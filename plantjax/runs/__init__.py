"""The run folder and what is done with it: predicting, scoring, explaining and exporting."""
