"""OLD: delete this module once `serve` builds the internal listener from `routes.ROUTERS`."""

from fastapi import APIRouter

router = APIRouter()
