# frozen_string_literal: true

class PagesController < ApplicationController
  skip_before_action :require_login

  def quotes
    @kilograms = params.fetch(:kilograms, 2).to_s.to_i.clamp(1, 30)
  end

  def previews
    @url = params[:url].to_s.strip
  end
end
