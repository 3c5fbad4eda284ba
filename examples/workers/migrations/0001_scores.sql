CREATE TABLE scores (name TEXT PRIMARY KEY, score INTEGER NOT NULL);
INSERT INTO scores VALUES ('Tom', 630), ('Jack', 589), ('Sam', 567);
