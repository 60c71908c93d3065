# frozen_string_literal: true

class OrdersController < ApplicationController
  def index
    # So that Back cannot show this page after sign-out. The view says the same to Turbo, which has a cache of its own.
    response.set_header("Cache-Control", "no-store")
  end
end
