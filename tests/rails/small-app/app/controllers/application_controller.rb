# frozen_string_literal: true

class ApplicationController < ActionController::Base
  def hole; end

  def plain; end

  def json = render(json: Sidefetch.get(params[:url], ttl: 600))
end
