# syntax: classic, since the docker SDK has no BuildKit
FROM scratch
