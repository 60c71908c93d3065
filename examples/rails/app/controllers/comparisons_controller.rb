# frozen_string_literal: true

require "net/http"

# The same page twice, for bench/rails.mjs.
class ComparisonsController < ApplicationController
  skip_before_action :require_login
  before_action { @url = Services.url("/slow", seconds: 1, id: params[:id].to_s) }

  def inline
    @answer = JSON.parse(Net::HTTP.get(URI(@url)))
  end

  def through_sidefetch; end
end
