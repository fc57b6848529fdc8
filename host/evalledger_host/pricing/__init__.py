"""Works out what a call to a model cost, and the most that it could cost before it is sent."""
